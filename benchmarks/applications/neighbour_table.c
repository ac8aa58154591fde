// A stencil whose offsets and weights are in tables.
void neighbour_table(int h, int w, const float *in, float *out) {
  static const int down[5] = {0, -1, 1, 0, 0}, across[5] = {0, 0, 0, -1, 1};
  static const float share[5] = {0.5f, 0.125f, 0.125f, 0.125f, 0.125f};
  for (int x = 1; x < w - 1; x++)
    for (int y = 1; y < h - 1; y++) {
      float sum = 0;
      for (int k = 0; k < 5; k++) sum += share[k] * in[(y + down[k]) * w + x + across[k]];
      out[y * w + x] = sum;
    }
}
