// The Mandelbrot set, by the number of steps after which each point escapes.
void escape_time(int height, int width, int limit, int *steps) {
  for (int y = 0; y < height; y++)
    for (int x = 0; x < width; x++) {
      float cr = -2.0f + 3.0f * x / width, ci = -1.2f + 2.4f * y / height, zr = 0, zi = 0;
      int n = 0;
      while (n < limit && zr * zr + zi * zi <= 4.0f) {
        float next = zr * zr - zi * zi + cr;
        zi = 2 * zr * zi + ci;
        zr = next;
        n++;
      }
      steps[y * width + x] = n;
    }
}
