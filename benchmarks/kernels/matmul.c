/* C = A B on flat row-major matrices, with a scalar accumulator. */
void matmul(int n, int m, int p, const double *a, const double *b, double *c) {
  for (int i = 0; i < n; i++)
    for (int j = 0; j < p; j++) {
      double sum = 0;
      for (int k = 0; k < m; k++)
        sum += a[i * m + k] * b[k * p + j];
      c[i * p + j] = sum;
    }
}
