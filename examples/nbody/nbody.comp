#version 430
// Gravity between all pairs, by the leapfrog method. A body is its position and its mass.
layout(local_size_x = 64) in;
layout(std430) buffer Positions { vec4 pos[]; };
layout(std430) buffer Next { vec4 next[]; };
layout(std430) buffer Velocities { vec3 vel[]; };
uniform int n;
uniform float dt, softening;

void main() {
    uint i = gl_GlobalInvocationID.x;
    if (i >= n) return;
    vec3 pull = vec3(0.0);
    for (int j = 0; j < n; j++) {
        vec3 apart = pos[j].xyz - pos[i].xyz;
        float nearness = inversesqrt(dot(apart, apart) + softening * softening);
        pull += pos[j].w * nearness * nearness * nearness * apart;
    }
    vel[i] += dt * pull;
    next[i] = vec4(pos[i].xyz + dt * vel[i], pos[i].w);
}
