// C = alpha A B + beta C, by columns, where only the upper triangle of the symmetric A is stored.
void symmetric_product(int m, int n, double alpha, const double *a, const double *b, double beta, double *c) {
  for (int j = 0; j < n; j++)
    for (int i = 0; i < m; i++) {
      double scaled = alpha * b[i + j * m], sum = 0;
      for (int k = 0; k < i; k++) {
        c[k + j * m] += scaled * a[k + i * m];
        sum += b[k + j * m] * a[k + i * m];
      }
      double own = scaled * a[i + i * m] + alpha * sum;
      c[i + j * m] = beta == 0 ? own : beta * c[i + j * m] + own;
    }
}
