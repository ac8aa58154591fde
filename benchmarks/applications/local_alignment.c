// Smith-Waterman scores, and the cell at which the best local alignment ends.
int local_alignment(int n, int m, const char *query, const char *target, int *score, int *end) {
  int width = m + 1, best = 0, row = 0, column = 0;
  for (int i = 1; i <= n; i++)
    for (int j = 1; j <= m; j++) {
      int s = score[(i - 1) * width + j - 1] + (query[i - 1] == target[j - 1] ? 2 : -1);
      if (score[(i - 1) * width + j] - 1 > s) s = score[(i - 1) * width + j] - 1;
      if (score[i * width + j - 1] - 1 > s) s = score[i * width + j - 1] - 1;
      score[i * width + j] = s = s < 0 ? 0 : s;
      if (s > best) {
        best = s;
        row = i;
        column = j;
      }
    }
  end[0] = row;
  end[1] = column;
  return best;
}
