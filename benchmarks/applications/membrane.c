// A wave on a membrane, in three buffers that rotate.
void membrane(int steps, int n, float (*before)[n], float (*now)[n], float (*after)[n]) {
  while (steps-- > 0) {
    for (int i = 1; i < n - 1; i++)
      for (int j = 1; j < n - 1; j++)
        after[i][j] = now[i][j] - before[i][j] + 0.25f * (now[i - 1][j] + now[i + 1][j] + now[i][j - 1] + now[i][j + 1]);
    float(*spare)[n] = before;
    before = now, now = after, after = spare;
  }
}
