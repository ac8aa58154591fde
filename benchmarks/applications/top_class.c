// The most likely class of each sample.
void top_class(int samples, int classes, const float *scores, int *label) {
  for (int s = 0; s < samples; s++) {
    const float *row = scores + s * classes;
    int top = 0;
    for (int c = 1; c < classes; c++)
      if (row[c] > row[top]) top = c;
    label[s] = top;
  }
}
