// Molecular dynamics in a periodic box, by velocity Verlet. The pair potential is left open: fill
// PAIR with a block of potentials.cl.

typedef struct {
    float depth, width, stiffness;
    float cutoff;  // at most half the box
    float mass;
    float3 box;
} Model;

// The energy of a pair, and its derivative by the distance.
float2 pair(float r, Model model) {
    float energy, slope;
    //<<<PAIR
    return (float2)(energy, slope);
}

// A face-centred cubic crystal of `cells` cubed unit cells, with four atoms in each.
__kernel void crystallise(__global float3 *pos, Model model, int cells) {
    int i = get_global_id(0), cell = i / 4, corner = i % 4;
    float3 origin = (float3)(cell % cells, cell / cells % cells, cell / (cells * cells));
    float3 offset = 0.5f * (float3)(corner & 1, corner >> 1, (corner & 1) ^ (corner >> 1));
    pos[i] = (origin + offset) * model.box / (float)cells;
}

// The potential is shifted so that both energy and force reach zero at the cutoff.
__kernel void forces(__global const float3 *pos, __global float3 *force, __global float *potential,
                     Model model) {
    int i = get_global_id(0), count = get_global_size(0);
    float2 edge = pair(model.cutoff, model);
    float3 pull = 0.0f;
    float energy = 0.0f;
    for (int j = 0; j < count; j++) {
        float3 apart = pos[j] - pos[i];
        apart -= model.box * rint(apart / model.box);
        float r2 = dot(apart, apart);
        if (j != i && r2 < model.cutoff * model.cutoff) {
            float r = sqrt(r2);
            float2 shifted = pair(r, model) - edge;
            energy += 0.5f * (shifted.x - edge.y * (r - model.cutoff));
            pull += shifted.y / r * apart;
        }
    }
    force[i] = pull;
    potential[i] = energy;
}

__kernel void kick(__global float3 *vel, __global const float3 *force, Model model, float dt) {
    vel[get_global_id(0)] += 0.5f * dt / model.mass * force[get_global_id(0)];
}

__kernel void drift(__global float3 *pos, __global const float3 *vel, float dt) {
    pos[get_global_id(0)] += dt * vel[get_global_id(0)];
}
