// A bank of filters that moves over an image in steps that an argument gives.
void valid_correlation(long maps, long rows, long columns, long width, long taps, long step, const double *image,
                       const double *bank, double *response) {
  for (long m = 0; m < maps; m++)
    for (long r = 0; r < rows; r++)
      for (long c = 0; c < columns; c++)
        for (long u = 0; u < taps; u++)
          for (long v = 0; v < taps; v++)
            response[(m * rows + r) * columns + c] +=
                bank[(m * taps + u) * taps + v] * image[(r * step + u) * width + c * step + v];
}
