#include "colours.h"

// A ring and two spots of heat.
__kernel void place_heaters(__global float *heaters, int n) {
    int x = get_global_id(0), y = get_global_id(1);
    float2 at = (float2)(x + 1, y + 1) / (n + 1);
    bool on_ring = fabs(distance(at, (float2)(0.36f, 0.40f)) - 0.2f) < 0.008f;
    bool on_spot = distance(at, (float2)(0.76f, 0.74f)) < 0.05f || distance(at, (float2)(0.8f, 0.25f)) < 0.04f;
    heaters[y * n + x] = on_ring || on_spot;
}

// One explicit step on a square plate whose rim is held at zero.
__kernel void diffuse(__global const float *heat, __global float *next, __global const float *heaters,
                      int n, float rate, float power) {
    int x = get_global_id(0), y = get_global_id(1), i = y * n + x;
    float around = (x > 0 ? heat[i - 1] : 0.0f) + (x < n - 1 ? heat[i + 1] : 0.0f)
                 + (y > 0 ? heat[i - n] : 0.0f) + (y < n - 1 ? heat[i + n] : 0.0f);
    next[i] = heat[i] + rate * (around - 4.0f * heat[i] + power * heaters[i]);
}

__kernel void paint(__global const float *heat, __global uchar4 *picture) {
    picture[get_global_id(0)] = glow(heat[get_global_id(0)]);
}
