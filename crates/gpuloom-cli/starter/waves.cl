// One step of the wave equation. The new heights overwrite the oldest ones.
// iStep counts the rounds of the loop that this pass is in.
__kernel void advance(__global const float *height, __global float *previous,
                      int n, float speed, float frequency, int iStep) {
    int x = get_global_id(0), y = get_global_id(1), i = y * n + x;
    float around = height[y * n + max(x - 1, 0)] + height[y * n + min(x + 1, n - 1)]
                 + height[max(y - 1, 0) * n + x] + height[min(y + 1, n - 1) * n + x];
    float next = 2.0f * height[i] - previous[i] + speed * speed * (around - 4.0f * height[i]);
    bool is_source = y == n / 2 && (x == 2 * n / 5 || x == 3 * n / 5);
    previous[i] = is_source ? sin(frequency * iStep) : next;
}

__kernel void paint(__global const float *height, __global uchar4 *picture, int n) {
    int i = get_global_id(1) * n + get_global_id(0);
    float level = 0.5f + 0.5f * tanh(6.0f * height[i]);
    float4 deep = (float4)(8, 36, 82, 255), crest = (float4)(190, 235, 255, 255);
    picture[i] = convert_uchar4_sat(mix(deep, crest, level));
}
