/* The score of the likeliest path to each state of a hidden Markov model, in log space. */
void viterbi(int steps, int states, const float *transition, const float *emission, float *score) {
  for (int t = 1; t < steps; t++)
    for (int to = 0; to < states; to++) {
      float best = -1e30f;
      for (int from = 0; from < states; from++) {
        float candidate = score[(t - 1) * states + from] + transition[from * states + to];
        best = candidate > best ? candidate : best;
      }
      score[t * states + to] = best + emission[t * states + to];
    }
}
