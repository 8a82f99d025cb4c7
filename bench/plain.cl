// Kernels as people first write them: one work-item for each result, and no tuning.

__kernel void stencil(__global const float *in, __global float *out, int w, int h) {
    int x = get_global_id(0), y = get_global_id(1), i = y * w + x;
    if (x < 1 || y < 1 || x >= w - 1 || y >= h - 1) return;
    out[i] = 0.2f * (in[i] + in[i - 1] + in[i + 1] + in[i - w] + in[i + w]);
}

__kernel void stencil_3d(__global const float *in, __global float *out, int n) {
    int x = get_global_id(0), y = get_global_id(1), z = get_global_id(2);
    if (x > 0 && y > 0 && z > 0 && x < n - 1 && y < n - 1 && z < n - 1) {
        int i = (z * n + y) * n + x;
        float near = in[i - 1] + in[i + 1] + in[i - n] + in[i + n] + in[i - n * n] + in[i + n * n];
        out[i] = 0.4f * in[i] + 0.1f * near;
    }
}

__kernel void blur(__global const float *in, __global float *out, int w, int h, int radius) {
    int x = get_global_id(0), y = get_global_id(1);
    float sum = 0.0f;
    for (int dy = -radius; dy <= radius; dy++)
        for (int dx = -radius; dx <= radius; dx++)
            sum += in[clamp(y + dy, 0, h - 1) * w + clamp(x + dx, 0, w - 1)];
    out[y * w + x] = sum / ((2 * radius + 1) * (2 * radius + 1));
}

__kernel void matmul(__global const float *a, __global const float *b, __global float *c, int n) {
    int column = get_global_id(0), row = get_global_id(1);
    float sum = 0.0f;
    for (int k = 0; k < n; k++) sum += a[row * n + k] * b[k * n + column];
    c[row * n + column] = sum;
}

__kernel void nbody(__global const float4 *bodies, __global float4 *pulls, int n, float softening) {
    int i = get_global_id(0);
    float4 own = bodies[i];
    float3 pull = 0.0f;
    for (int j = 0; j < n; j++) {
        float4 other = bodies[j];
        float3 d = other.xyz - own.xyz;
        float inverse = rsqrt(d.x * d.x + d.y * d.y + d.z * d.z + softening);
        pull += d * (other.w * inverse * inverse * inverse);
    }
    pulls[i] = (float4)(pull, 0.0f);
}

__kernel void transpose(__global const float *in, __global float *out, int w, int h) {
    int x = get_global_id(0), y = get_global_id(1);
    out[x * h + y] = in[y * w + x];
}

__kernel void convolve(__global const float *in, __global const float *weights, __global float *out,
                       int width) {
    int i = get_global_id(0);
    float sum = 0.0f;
    for (int k = 0; k < width; k++) sum += weights[k] * in[i + k];
    out[i] = sum;
}
