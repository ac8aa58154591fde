// Couple each pair of sites once, and give both their share, for many fields at a time.
void mutual_coupling(long fields, long n, float coupling[n][n], float value[fields][n], float flux[fields][n]) {
  for (long f = 0; f < fields; f++)
    for (long i = 0; i < n; i++) {
      float own = 0;
      for (long j = i + 1; j < n; j++) {
        own += coupling[i][j] * value[f][j];
        flux[f][j] += coupling[i][j] * value[f][i];
      }
      flux[f][i] += own;
    }
}
