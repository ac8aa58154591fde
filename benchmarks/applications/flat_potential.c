/* The potential of separable sources on a grid, with one counter for all cells, as ported from a GPU. */
void flat_potential(int rows, int columns, int sources, const float *across, const float *down, float *grid) {
  for (int cell = 0; cell < rows * columns; cell++) {
    int y = cell / columns, x = cell % columns;
    float sum = 0;
    for (int q = 0; q < sources; q++) sum += down[y * sources + q] * across[x * sources + q];
    grid[cell] = sum;
  }
}
