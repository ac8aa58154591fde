/* The lower triangle of X'WX and the vector X'Wy, for a weighted least-squares fit. */
void normal_equations(int samples, int features, const double *x, const double *weight, const double *y,
                      double *gram, double *moment) {
  for (int i = 0; i < features; i++) {
    for (int j = 0; j <= i; j++) {
      double sum = 0;
      for (int s = 0; s < samples; s++)
        sum += weight[s] * x[s * features + i] * x[s * features + j];
      gram[i * features + j] = sum;
    }
    moment[i] = 0;
    for (int s = 0; s < samples; s++)
      moment[i] += weight[s] * x[s * features + i] * y[s];
  }
}
