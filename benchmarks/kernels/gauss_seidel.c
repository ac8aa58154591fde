/* Five-point Gauss-Seidel sweeps for Poisson's equation. */
void gauss_seidel(int sweeps, int n, double *u, const double *f) {
  for (int t = 0; t < sweeps; t++)
    for (int i = 1; i < n - 1; i++)
      for (int j = 1; j < n - 1; j++)
        u[i * n + j] =
            0.25 * (u[(i - 1) * n + j] + u[i * n + j - 1] + u[i * n + j + 1] + u[(i + 1) * n + j] - f[i * n + j]);
}
