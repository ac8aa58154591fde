/* Solve L X = B in place, for a lower triangular L and many right-hand sides. */
void forward_solve(int n, int m, const double *l, double *b) {
  for (int j = 0; j < m; j++)
    for (int i = 0; i < n; i++) {
      double x = b[i * m + j];
      for (int k = 0; k < i; k++)
        x -= l[i * n + k] * b[k * m + j];
      b[i * m + j] = x / l[i * n + i];
    }
}
