/* Self-attention with several heads. Each position holds its query, key and value side by side. */
#include <math.h>

void causal_attention(int batch, int length, int channels, int heads, const float *qkv, float *weights,
                      float *out) {
  int size = channels / heads;
  float scale = 1 / sqrtf(size);
  for (int b = 0; b < batch; b++)
    for (int t = 0; t < length; t++)
      for (int h = 0; h < heads; h++) {
        const float *query = qkv + (b * length + t) * 3 * channels + h * size;
        float *row = weights + ((b * heads + h) * length + t) * length;
        float *result = out + (b * length + t) * channels + h * size;
        float total = 0;
        for (int u = 0; u <= t; u++) {
          const float *key = qkv + (b * length + u) * 3 * channels + channels + h * size;
          float dot = 0;
          for (int i = 0; i < size; i++) dot += query[i] * key[i];
          row[u] = expf(dot * scale);
          total += row[u];
        }
        for (int i = 0; i < size; i++) result[i] = 0;
        for (int u = 0; u <= t; u++) {
          const float *value = qkv + (b * length + u) * 3 * channels + 2 * channels + h * size;
          row[u] /= total;
          for (int i = 0; i < size; i++) result[i] += row[u] * value[i];
        }
      }
}
