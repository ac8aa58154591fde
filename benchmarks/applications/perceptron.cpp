#include <algorithm>
#include <memory>

constexpr int inputs = 16, hidden = 64, outputs = 16;

// A small network with one hidden layer, applied to many samples.
extern "C" void perceptron(long samples, const float *x, const float *w1, const float *w2, float *y) {
  std::unique_ptr<float[]> h(new float[samples * hidden]);
  for (long s = 0; s < samples; s++)
    for (int j = 0; j < hidden; j++) {
      float sum = 0;
      for (int k = 0; k < inputs; k++) sum += x[s * inputs + k] * w1[k * hidden + j];
      h[s * hidden + j] = std::max(sum, 0.0f);
    }
  for (long s = 0; s < samples; s++)
    for (int j = 0; j < outputs; j++) {
      float sum = 0;
      for (int k = 0; k < hidden; k++) sum += h[s * hidden + k] * w2[k * outputs + j];
      y[s * outputs + j] = sum;
    }
}
