// Distances between all points, by a metric that a mode picks, with optional weights.
void pairwise_metric(int metric, int n, int d, const float *x, const float *weight, float *out) {
  for (int p = 0; p < n; p++)
    for (int q = 0; q < n; q++) {
      float total = 0;
      for (int f = 0; f < d; f++) {
        float gap = x[p * d + f] - x[q * d + f];
        if (weight) gap *= weight[f];
        switch (metric) {
        case 0: total += __builtin_fabsf(gap); break;
        case 1: total += gap * gap; break;
        default: total += gap * gap * gap * gap;
        }
      }
      out[p * n + q] = total;
    }
}
