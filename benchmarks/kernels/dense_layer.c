#include <stddef.h>

/* A neural network's layer: weights stored by output, a bias and a ReLU. */
void dense_layer(size_t batch, size_t inputs, size_t outputs, const float *x, const float *weights,
                 const float *bias, float *y) {
  for (size_t b = 0; b < batch; b++)
    for (size_t o = 0; o < outputs; o++) {
      float sum = bias[o];
      for (size_t i = 0; i < inputs; i++)
        sum += x[b * inputs + i] * weights[o * inputs + i];
      y[b * outputs + o] = sum > 0 ? sum : 0;
    }
}
