// Gravity between all pairs, by the leapfrog method. A body is its position and its mass.
__kernel void advance(__global const float4 *pos, __global float4 *next, __global float3 *vel,
                      int n, float dt, float softening) {
    int i = get_global_id(0);
    float3 pull = 0.0f;
    for (int j = 0; j < n; j++) {
        float3 apart = pos[j].xyz - pos[i].xyz;
        float nearness = rsqrt(dot(apart, apart) + softening * softening);
        pull += pos[j].w * nearness * nearness * nearness * apart;
    }
    vel[i] += dt * pull;
    next[i] = (float4)(pos[i].xyz + dt * vel[i], pos[i].w);
}

// The bodies from above, each as a spot of light.
__kernel void photograph(__global const float4 *pos, int n, __global uchar4 *picture, int side) {
    int x = get_global_id(0), y = get_global_id(1);
    float2 here = 3.2f * ((float2)(x, side - 1 - y) / side - 0.5f);
    float glow = 0.0f;
    for (int j = 0; j < n; j++) {
        float2 apart = pos[j].xy - here;
        float spot = 1.0f / (1.0f + 2e4f * dot(apart, apart));
        glow += spot * spot + 0.03f * spot;
    }
    float3 colour = 1.0f - exp(-glow * (float3)(1.0f, 1.5f, 2.6f));
    picture[y * side + x] = convert_uchar4_sat_rte(255.0f * (float4)(colour, 1.0f));
}
