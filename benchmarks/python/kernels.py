"""The kernels of benchmarks/kernels, loop for loop, with the same parameters.

Accumulators start with the type of their data, so that Numba computes the same bits as the interpreter.
"""

import math

import numpy as np


def matmul(n, m, p, a, b, c):
    for i in range(n):
        for j in range(p):
            total = 0.0
            for k in range(m):
                total += a[i, k] * b[k, j]
            c[i, j] = total


def dense_layer(batch, inputs, outputs, x, weights, bias, y):
    for b in range(batch):
        for o in range(outputs):
            total = bias[o]
            for i in range(inputs):
                total += x[b, i] * weights[o, i]
            y[b, o] = total if total > 0 else 0


def batched_matmul(count, n, a, b, c):
    for s in range(count):
        for i in range(n):
            for j in range(n):
                for k in range(n):
                    c[s, i, j] += a[s, i, k] * b[s, k, j]


def mttkrp(n, rank, tensor, b, c, a):
    for i in range(n):
        for r in range(rank):
            total = 0.0
            for j in range(n):
                for k in range(n):
                    total += tensor[i, j, k] * b[j, r] * c[k, r]
            a[i, r] = total


def conv_layer(outputs, inputs, n, window, padded, image, filters, result):
    for o in range(outputs):
        for y in range(n):
            for x in range(n):
                total = np.float32(0)
                for c in range(inputs):
                    for dy in range(window):
                        for dx in range(window):
                            total += image[c, y + dy, x + dx] * filters[o, c, dy, dx]
                result[o, y, x] = total


def fir_filter(n, taps, signal, weights, out):
    for i in range(n):
        total = np.float32(0)
        for t in range(taps):
            total += weights[t] * signal[i + t]
        out[i] = total


def forward_solve(n, m, lower, b):
    for j in range(m):
        for i in range(n):
            x = b[i, j]
            for k in range(i):
                x -= lower[i, k] * b[k, j]
            b[i, j] = x / lower[i, i]


def back_solve(n, m, u, b, x):
    for i in range(n - 1, -1, -1):
        for j in range(m):
            rest = b[i, j]
            for k in range(i + 1, n):
                rest -= u[i, k] * x[k, j]
            x[i, j] = rest / u[i, i]


def eliminate(n, a):
    for k in range(n):
        for i in range(k + 1, n):
            factor = a[i, k] / a[k, k]
            a[i, k] = factor
            for j in range(k + 1, n):
                a[i, j] -= factor * a[k, j]


def gauss_seidel(sweeps, n, u, f):
    for _ in range(sweeps):
        for i in range(1, n - 1):
            for j in range(1, n - 1):
                u[i, j] = 0.25 * (u[i - 1, j] + u[i, j - 1] + u[i, j + 1] + u[i + 1, j] - f[i, j])


def wave(steps, n, c, u, v):
    for _ in range(steps):
        for i in range(1, n - 1):
            for j in range(1, n - 1):
                v[i, j] += c * (u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1] - 4 * u[i, j])
        for i in range(1, n - 1):
            for j in range(1, n - 1):
                u[i, j] += v[i, j]


def diffusion_3d(steps, n, rate, u, new):
    six = np.float32(6)
    for _ in range(steps):
        for z in range(1, n - 1):
            for y in range(1, n - 1):
                for x in range(1, n - 1):
                    around = u[z - 1, y, x] + u[z + 1, y, x] + u[z, y - 1, x] + u[z, y + 1, x]
                    around = around + u[z, y, x - 1] + u[z, y, x + 1]
                    new[z, y, x] = u[z, y, x] + rate * (around - six * u[z, y, x])
        for z in range(1, n - 1):
            for y in range(1, n - 1):
                for x in range(1, n - 1):
                    u[z, y, x] = new[z, y, x]


def edit_distance(n, m, a, b, cost):
    for i in range(n):
        cost[i, 0] = i
    for j in range(m):
        cost[0, j] = j
    for i in range(1, n):
        for j in range(1, m):
            replace = cost[i - 1, j - 1] + (a[i - 1] != b[j - 1])
            cost[i, j] = min(replace, min(cost[i - 1, j], cost[i, j - 1]) + 1)
    return cost[n - 1, m - 1]


def matrix_chain(n, size, cost):
    for i in range(n - 1, -1, -1):
        for j in range(i + 1, n):
            best = 1 << 30
            for k in range(i, j):
                split = cost[i, k] + cost[k + 1, j] + size[i] * size[k + 1] * size[j + 1]
                if split < best:
                    best = split
            cost[i, j] = best


def viterbi(steps, states, transition, emission, score):
    for t in range(1, steps):
        for to in range(states):
            best = np.float32(-1e30)
            for source in range(states):
                best = max(best, score[t - 1, source] + transition[source, to])
            score[t, to] = best + emission[t, to]


def blur(height, width, image, rows, out):
    four, six, sixteen = np.float32(4), np.float32(6), np.float32(16)
    for y in range(height):
        p = image[y]
        for x in range(2, width - 2):
            rows[y, x] = (p[x - 2] + four * p[x - 1] + six * p[x] + four * p[x + 1] + p[x + 2]) / sixteen
    for x in range(2, width - 2):
        q = rows[:, x]
        for y in range(2, height - 2):
            out[y, x] = (q[y - 2] + four * q[y - 1] + six * q[y] + four * q[y + 1] + q[y + 2]) / sixteen


def template_match(height, width, size, image, patch, score):
    for y in range(height - size + 1):
        for x in range(width - size + 1):
            total = np.int32(0)
            for dy in range(size):
                for dx in range(size):
                    difference = np.int32(image[y + dy, x + dx]) - np.int32(patch[dy, dx])
                    total += difference * difference
            score[y, x] = total


def summed_area(height, width, table):
    for y in range(height):
        for x in range(1, width):
            table[y, x] += table[y, x - 1]
    for x in range(width):
        for y in range(1, height):
            table[y, x] += table[y - 1, x]


def distances(n, m, dimensions, x, y, out):
    for i in range(n):
        for j in range(m):
            total = 0.0
            for d in range(dimensions):
                difference = x[i, d] - y[j, d]
                total += difference * difference
            out[i, j] = math.sqrt(total)


def standardize(rows, columns, data):
    for c in range(columns):
        mean = variance = 0.0
        for r in range(rows):
            mean += data[r, c]
        mean /= rows
        for r in range(rows):
            variance += (data[r, c] - mean) * (data[r, c] - mean)
        deviation = math.sqrt(variance / rows)
        for r in range(rows):
            data[r, c] = (data[r, c] - mean) / deviation


def normal_equations(samples, features, x, weight, y, gram, moment):
    for i in range(features):
        for j in range(i + 1):
            total = 0.0
            for s in range(samples):
                total += weight[s] * x[s, i] * x[s, j]
            gram[i, j] = total
        moment[i] = 0
        for s in range(samples):
            moment[i] += weight[s] * x[s, i] * y[s]


def autocorrelation(n, lags, series, out):
    for lag in range(lags):
        total = 0.0
        for t in range(lag, n):
            total += series[t] * series[t - lag]
        out[lag] = total / n
