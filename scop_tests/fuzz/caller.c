/* Calls a random kernel as it was written and as polyscop has rewritten it, and compares all memory.
   ELEMENT is the type of its arrays, and SIZES lists pairs of n and m. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static long new_runs;

#ifdef SOURCE_LEAKS
int __lsan_is_turned_off(void) { return 1; }
#endif

#define f original
#include "original.c"
#undef f
#include "rewritten.c"

enum { APART, OVERLAPPING_ARRAYS, OVERLAPPING_ROWS, RARE_VALUES, LAYOUTS, ARRAYS = 5, SAMPLES = 4999 };

static ELEMENT sample[SAMPLES];

static void draw(int layout) {
  const int is_float = (ELEMENT)0.5 != 0;
  const double rare[] = {0, 0, -0.0, __builtin_nan(""), __builtin_inf(), -__builtin_inf()};
  for (int k = 0; k < SAMPLES; k++) sample[k] = is_float ? 2.0 * rand() / RAND_MAX - 1 : rand() % 200;
  for (int k = rand() % 2 ? 10 : 500; layout == RARE_VALUES && k; k--)
    sample[rand() % SAMPLES] = is_float ? rare[rand() % 6] : 0;
}

static ELEMENT *filled(long length, int start) {
  ELEMENT *array = malloc(length * sizeof *array);
  for (long k = 0; k < length; k += SAMPLES - start, start = 0)
    memcpy(array + k, sample + start, (length - k < SAMPLES - start ? length - k : SAMPLES - start) * sizeof *array);
  return array;
}

/* NaN payloads aside. */
static int differ(const ELEMENT *a, const ELEMENT *b, long length) {
  if (memcmp(a, b, length * sizeof *a))
    for (long k = 0; k < length; k++)
      if (memcmp(a + k, b + k, sizeof *a) && (a[k] == a[k] || b[k] == b[k])) return 1;
  return 0;
}

static int compare(long n, long m, int layout) {
  const long rows = 2 * (n + m) + 4, pitch = layout != OVERLAPPING_ROWS ? rows + 1 : m > 1 ? m / 2 : 1;
  const long offsets[] = {0, 1, 3, pitch, n}, cells = rows * (rows + 2);
  const int overlaps = layout == OVERLAPPING_ARRAYS;
  const long lengths[] = {cells + overlaps * (pitch + 3), cells, cells, rows, rows};
  int *index = malloc(rows * sizeof *index);
  for (long k = 0; k < rows; k++) index[k] = rand() % rows;
  draw(layout);
  ELEMENT *memory[2][ARRAYS], results[2];
  void *at[2][ARRAYS];
  for (int k = 0; k < ARRAYS; k++)
    for (int side = 0, start = rand() % SAMPLES; side < 2; side++) {
      memory[side][k] = filled(lengths[k], start);
      at[side][k] = overlaps ? memory[side][0] + offsets[start % 5] : memory[side][k];
    }
  results[0] = original(n, m, pitch, at[0][0], at[0][1], at[0][2], at[0][3], at[0][4], index);
  results[1] = f(n, m, pitch, at[1][0], at[1][1], at[1][2], at[1][3], at[1][4], index);
  int differs = differ(results, results + 1, 1);
  for (int k = 0; k < ARRAYS; k++) {
    differs |= differ(memory[0][k], memory[1][k], lengths[k]);
    free(memory[0][k]);
    free(memory[1][k]);
  }
  free(index);
  return differs;
}

int main(void) {
  const long sizes[][2] = {SIZES};
  for (unsigned k = 0; k < sizeof sizes / sizeof *sizes; k++)
    for (int layout = 0; layout < (sizes[k][0] * sizes[k][1] < 5000 ? LAYOUTS : 1); layout++)
      if (compare(sizes[k][0], sizes[k][1], layout)) {
        printf("results differ for n=%ld, m=%ld, layout %d\n", sizes[k][0], sizes[k][1], layout);
        return 1;
      }
  printf("%ld\n", new_runs);
  return 0;
}
