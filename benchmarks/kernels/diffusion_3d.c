/* Explicit diffusion in a cube, copying the new field back after each step. */
void diffusion_3d(int steps, int n, float rate, float u[n][n][n], float next[n][n][n]) {
  for (int t = 0; t < steps; t++) {
    for (int z = 1; z < n - 1; z++)
      for (int y = 1; y < n - 1; y++)
        for (int x = 1; x < n - 1; x++)
          next[z][y][x] = u[z][y][x] + rate * (u[z - 1][y][x] + u[z + 1][y][x] + u[z][y - 1][x] + u[z][y + 1][x] +
                                               u[z][y][x - 1] + u[z][y][x + 1] - 6 * u[z][y][x]);
    for (int z = 1; z < n - 1; z++)
      for (int y = 1; y < n - 1; y++)
        for (int x = 1; x < n - 1; x++)
          u[z][y][x] = next[z][y][x];
  }
}
