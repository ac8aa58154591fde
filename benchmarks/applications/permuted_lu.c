/* Gaussian elimination in a given order of rows, which stay where they are. */
void permuted_lu(int n, const int *order, double a[n][n]) {
  for (int k = 0; k < n; k++)
    for (int i = k + 1; i < n; i++) {
      a[order[i]][k] /= a[order[k]][k];
      for (int j = k + 1; j < n; j++) a[order[i]][j] -= a[order[i]][k] * a[order[k]][j];
    }
}
