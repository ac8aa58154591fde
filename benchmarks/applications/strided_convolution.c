// A convolution layer whose stride, padding and window are arguments.
void strided_convolution(int filters, int channels, int size, int window, int stride, int pad, int out_size,
                         const float *in, const float *w, float *out) {
  for (int f = 0; f < filters; f++)
    for (int y = 0; y < out_size; y++)
      for (int x = 0; x < out_size; x++) {
        float sum = 0;
        for (int c = 0; c < channels; c++)
          for (int u = 0; u < window; u++)
            for (int v = 0; v < window; v++) {
              int row = y * stride + u - pad, column = x * stride + v - pad;
              if (row >= 0 && row < size && column >= 0 && column < size)
                sum += in[(c * size + row) * size + column] * w[((f * channels + c) * window + u) * window + v];
            }
        out[(f * out_size + y) * out_size + x] = sum;
      }
}
