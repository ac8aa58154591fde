/* A summed-area table in place: running sums along the rows, then down the columns. */
void summed_area(int height, int width, double *table) {
  for (int y = 0; y < height; y++)
    for (int x = 1; x < width; x++)
      table[y * width + x] += table[y * width + x - 1];
  for (int x = 0; x < width; x++)
    for (int y = 1; y < height; y++)
      table[y * width + x] += table[(y - 1) * width + x];
}
