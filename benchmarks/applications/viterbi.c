/* The best log-probability of each state of a hidden Markov model, step by step. */
#include <stddef.h>

void viterbi(size_t steps, size_t states, size_t symbols, const unsigned char *seen, const float *move,
             const float *emit, float *score) {
  for (size_t t = 1; t < steps; t++)
    for (size_t s = 0; s < states; s++) {
      float best = -1e30f;
      for (size_t r = 0; r < states; r++) {
        float way = score[(t - 1) * states + r] + move[r * states + s] + emit[s * symbols + seen[t]];
        if (way > best) best = way;
      }
      score[t * states + s] = best;
    }
}
