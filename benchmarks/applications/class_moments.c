/* For each feature, its sum and its sum of squares in each class: the statistics of naive Bayes. */
void class_moments(int n, int d, const int *label, const double *x, double *sum, double *squares) {
  for (int j = 0; j < d; j++)
    for (int i = 0; i < n; i++) {
      double value = x[i * d + j];
      sum[label[i] * d + j] += value;
      squares[label[i] * d + j] += value * value;
    }
}
