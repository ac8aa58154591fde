// The Gram matrix of a support vector machine, whose options sit in a struct.
struct options {
  int samples, features, kind, centred;
};

void configured_kernel(const struct options *o, const double *x, const double *mean, double *gram) {
  for (int i = 0; i < o->samples; i++)
    for (int j = 0; j <= i; j++) {
      double sum = 0;
      for (int k = 0; k < o->features; k++) {
        double a = x[i * o->features + k], b = x[j * o->features + k];
        if (o->centred) a -= mean[k], b -= mean[k];
        sum += o->kind == 0 ? a * b : (a - b) * (a - b);
      }
      gram[i * o->samples + j] = sum;
    }
}
