// A depth image of some spheres over a floor: each ray advances by its distance to the scene.
#include <math.h>

typedef struct { float x, y, z, radius; } Sphere;

static float distance(int count, const Sphere *spheres, float x, float y, float z) {
  float nearest = y + 1;
  for (int s = 0; s < count; s++) {
    float dx = x - spheres[s].x, dy = y - spheres[s].y, dz = z - spheres[s].z;
    float d = sqrtf(dx * dx + dy * dy + dz * dz) - 0.2f * spheres[s].radius;
    if (d < nearest) nearest = d;
  }
  return nearest;
}

void sphere_tracing(int n, int count, const float *scene, unsigned char *image) {
  for (int row = 0; row < n; row++)
    for (int column = 0; column < n; column++) {
      float u = (float)column / n - 0.5f, v = 0.5f - (float)row / n, norm = sqrtf(u * u + v * v + 1), t = 0;
      int is_hit = 0;
      for (int step = 0; step < 64; step++) {
        float d = distance(count, (const Sphere *)scene, t * u / norm, t * v / norm, t / norm - 2);
        if (d < 1e-3f) { is_hit = 1; break; }
        t += d;
        if (t > 20) break;
      }
      image[row * n + column] = is_hit ? (unsigned char)(255 - 12 * t) : 0;
    }
}
