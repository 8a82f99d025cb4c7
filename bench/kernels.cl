// Three small kernels, each of which needs the one before it.
__kernel void pull(__global const float *x, __global float *force) {
    int i = get_global_id(0);
    force[i] = x[(i + 1) & 4095] + x[(i - 1) & 4095] - 2.0f * x[i];
}

__kernel void kick(__global float *v, __global const float *force, float dt) {
    int i = get_global_id(0);
    v[i] += dt * force[i];
}

__kernel void drift(__global float *x, __global const float *v, float dt) {
    int i = get_global_id(0);
    x[i] += dt * v[i];
}

// The same, with an argument that changes in every step.
__kernel void timed_drift(__global float *x, __global const float *v, float dt, int iStep) {
    int i = get_global_id(0);
    x[i] += iStep < 0 ? 0.0f : dt * v[i];
}

__kernel void axpy(float a, __global const float *x, __global const float *y, __global float *c) {
    size_t i = get_global_id(0);
    c[i] = a * x[i] + y[i];
}

__kernel void increment(__global float4 *x) {
    x[get_global_id(0)] += 1.0f;
}
