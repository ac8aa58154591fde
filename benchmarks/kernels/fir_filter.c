/* A finite impulse response filter over a signal of n + taps - 1 samples. */
void fir_filter(int n, int taps, const float *signal, const float *weights, float *out) {
  for (int i = 0; i < n; i++) {
    float sum = 0;
    for (int t = 0; t < taps; t++)
      sum += weights[t] * signal[i + t];
    out[i] = sum;
  }
}
