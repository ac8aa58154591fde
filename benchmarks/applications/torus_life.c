// One generation of Life on a torus.
void torus_life(int n, const unsigned char *cells, unsigned char *next) {
  for (int y = 0; y < n; y++)
    for (int x = 0; x < n; x++) {
      int alive = 0;
      for (int dy = -1; dy <= 1; dy++)
        for (int dx = -1; dx <= 1; dx++)
          if (dy || dx) alive += cells[(y + dy + n) % n * n + (x + dx + n) % n];
      next[y * n + x] = alive == 3 || (alive == 2 && cells[y * n + x]);
    }
}
