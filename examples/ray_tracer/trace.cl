// Mirror spheres on a chequered floor. There is no bounds guard: gpuloom runs exactly the
// work-items that are asked for, whatever the picture's size.

#define SAMPLES 3  // along each side of a pixel
#define BOUNCES 5
#define FLOOR -1
#define NOTHING -2

// Returns the index of the nearest sphere along the ray, FLOOR or NOTHING.
int nearest_hit(float3 from, float3 along, __global const float4 *spheres, int count, float *reach) {
    int nearest = along.y < 0.0f ? FLOOR : NOTHING;
    *reach = along.y < 0.0f ? -from.y / along.y : INFINITY;
    for (int i = 0; i < count; i++) {
        float3 to_centre = spheres[i].xyz - from;
        float closest = dot(to_centre, along);
        float inside = spheres[i].w * spheres[i].w + closest * closest - dot(to_centre, to_centre);
        float t = closest - sqrt(max(inside, 0.0f));
        if (inside > 0.0f && t > 0.0f && t < *reach) {
            *reach = t;
            nearest = i;
        }
    }
    return nearest;
}

float3 sky(float3 along) {
    return mix((float3)(0.92f, 0.82f, 0.72f), (float3)(0.12f, 0.30f, 0.70f), sqrt(max(along.y, 0.0f)));
}

// A sphere is its centre and radius; its finish is its colour and how much it mirrors.
__kernel void trace(__global uchar4 *picture, int width, int height, float3 eye, float3 sun,
                    __global const float4 *spheres, __global const float4 *finishes, int count) {
    int x = get_global_id(0), y = get_global_id(1);
    float3 light = normalize(sun), total = 0.0f;
    for (int s = 0; s < SAMPLES * SAMPLES; s++) {
        float u = (x + (s % SAMPLES + 0.5f) / SAMPLES - 0.5f * width) / height;
        float v = (0.36f * height - y - (s / SAMPLES + 0.5f) / SAMPLES) / height;
        float3 from = eye, along = normalize((float3)(u, v, -1.5f));
        float weight = 1.0f;
        for (int bounce = 0; bounce < BOUNCES; bounce++) {
            float reach, unused;
            int hit = nearest_hit(from, along, spheres, count, &reach);
            float clear = hit == NOTHING ? 0.0f : exp(-0.0012f * reach * reach);
            total += weight * (1.0f - clear) * sky(along);
            weight *= clear;
            if (weight < 0.002f) break;

            float3 point = from + reach * along, normal = (float3)(0.0f, 1.0f, 0.0f);
            float shade = ((int)floor(point.x) + (int)floor(point.z)) & 1 ? 0.12f : 0.72f;
            float4 finish = (float4)(shade, shade, shade, 0.18f);
            if (hit != FLOOR) {
                normal = normalize(point - spheres[hit].xyz);
                finish = finishes[hit];
            }
            from = point + 0.002f * normal;
            along -= 2.0f * dot(along, normal) * normal;
            float lit = nearest_hit(from, light, spheres, count, &unused) == NOTHING;
            float diffuse = 0.18f + 0.82f * lit * max(dot(normal, light), 0.0f);
            float glint = lit * pown(max(dot(along, light), 0.0f), 90);
            total += weight * ((1.0f - finish.w) * diffuse * finish.xyz + glint);
            weight *= finish.w;
        }
    }
    float3 colour = 255.0f * sqrt(total / (SAMPLES * SAMPLES));
    picture[y * width + x] = convert_uchar4_sat_rte((float4)(colour, 255.0f));
}
