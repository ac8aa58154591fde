/* A convolution layer without padding; the input is larger than the output by the window. */
void conv_layer(int outputs, int inputs, int n, int window, int padded, float image[inputs][padded][padded],
                float filters[outputs][inputs][window][window], float result[outputs][n][n]) {
  for (int o = 0; o < outputs; o++)
    for (int y = 0; y < n; y++)
      for (int x = 0; x < n; x++) {
        float sum = 0;
        for (int c = 0; c < inputs; c++)
          for (int dy = 0; dy < window; dy++)
            for (int dx = 0; dx < window; dx++)
              sum += image[c][y + dy][x + dx] * filters[o][c][dy][dx];
        result[o][y][x] = sum;
      }
}
