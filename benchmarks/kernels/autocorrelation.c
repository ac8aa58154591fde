/* The autocovariance of a centred series at its first lags. */
void autocorrelation(int n, int lags, const double *series, double *out) {
  for (int lag = 0; lag < lags; lag++) {
    double sum = 0;
    for (int t = lag; t < n; t++)
      sum += series[t] * series[t - lag];
    out[lag] = sum / n;
  }
}
