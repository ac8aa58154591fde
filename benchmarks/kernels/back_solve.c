/* Solve U X = B from the last row up. */
void back_solve(int n, int m, double u[n][n], double b[n][m], double x[n][m]) {
  for (int i = n - 1; i >= 0; i--)
    for (int j = 0; j < m; j++) {
      double rest = b[i][j];
      for (int k = i + 1; k < n; k++)
        rest -= u[i][k] * x[k][j];
      x[i][j] = rest / u[i][i];
    }
}
