// Scans: work on each element, up to a terminator.

long copy_string(char *to, const char *from, long room) {
  long i = 0;
  while (i < room && (to[i] = from[i])) i++;
  return i;
}

int count_spaces(const char *text) {
  int count = 0;
  for (; *text; text++)
    if (*text == ' ') count++;
  return count;
}

const char *last_slash(const char *path) {
  const char *found = 0;
  for (; *path; path++)
    if (*path == '/') found = path;
  return found;
}

long sum_to_sentinel(const int *values, int n) {
  long sum = 0;
  for (int i = 0; i < n && values[i] >= 0; i++) sum += values[i];
  return sum;
}

int scale_while_valid(float *out, const float *in, int n, float gain) {
  int i = 0;
  for (; i < n; i++) {
    if (in[i] < 0) break;
    out[i] = gain * in[i];
  }
  return i;
}
