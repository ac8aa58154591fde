// A matrix product on arrays of pointers to rows.
static void multiply(int n, double **c, double **a, double **b) {
  for (int i = 0; i < n; i++)
    for (int j = 0; j < n; j++) {
      double sum = 0;
      for (int k = 0; k < n; k++) sum += a[i][k] * b[k][j];
      c[i][j] = sum;
    }
}

void table_product(int n, double *memory) {
  double *a[n], *b[n], *c[n];
  for (int i = 0; i < n; i++) {  // Interleaved, and in no simple order.
    double *rows = memory + (long)(i * 7 % n) * 3 * n;
    a[i] = rows, b[i] = rows + n, c[i] = rows + 2 * n;
  }
  __asm__ volatile("" ::: "memory");
  multiply(n, c, a, b);
}
