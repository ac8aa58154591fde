// A dense layer that skips the inputs which are zero.
void pruned_layer(int batch, int inputs, int outputs, const float *x, const float *weights, float *y) {
  for (int b = 0; b < batch; b++)
    for (int i = 0; i < inputs; i++) {
      if (x[b * inputs + i] == 0.0f) continue;
      for (int o = 0; o < outputs; o++) y[b * outputs + o] += x[b * inputs + i] * weights[i * outputs + o];
    }
}
