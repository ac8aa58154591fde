/* An embedding lookup followed by a dense layer, for each token of a batch. */
#include <stddef.h>

void token_projection(int batch, int length, int width, int outputs, const int *tokens,
                      const float *embedding, const float *weights, const float *bias, float *out) {
  for (int b = 0; b < batch; b++)
    for (int t = 0; t < length; t++) {
      const float *row = embedding + (size_t)tokens[b * length + t] * width;
      for (int o = 0; o < outputs; o++) {
        float sum = bias[o];
        for (int i = 0; i < width; i++) sum += row[i] * weights[o * width + i];
        out[(b * length + t) * outputs + o] = sum;
      }
    }
}
