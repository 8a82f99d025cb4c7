#pragma once

// From black at 0 through red and yellow to white at 1.
uchar4 glow(float level) {
    float3 colour = smoothstep((float3)(-0.05f, 0.25f, 0.65f), (float3)(0.55f, 0.95f, 1.15f), (float3)(level));
    return convert_uchar4_sat_rte(255.0f * (float4)(colour, 1.0f));
}
