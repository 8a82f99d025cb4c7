#version 330 core
// One sphere for each atom, wrapped back into the box, and warmer the less it is bound.
in vec3 in_position, in_normal;
in vec3 centre;
in float energy;
struct Model { vec3 box; };
uniform Model model;
uniform float radius;
uniform mat4 iView, iProjection;
out vec3 normal, colour;
out float exposure;

// Shows the box from above a corner.
const mat3 TILT = mat3(0.819, 0.224, -0.528, 0.0, 0.921, 0.391, 0.574, -0.320, 0.754);

void main() {
    vec3 within = fract(centre / model.box + 0.05) - 0.5;
    vec3 point = 1.6 * (TILT * within + radius / model.box.x * in_position);
    gl_Position = iProjection * iView * vec4(point, 1.0);
    normal = mat3(iView) * in_normal;

    float heat = smoothstep(-5.6, -3.4, energy);
    colour = mix(mix(vec3(0.03, 0.22, 0.75), vec3(0.8, 0.8, 0.78), min(2.0 * heat, 1.0)),
                 vec3(0.95, 0.25, 0.04), max(2.0 * heat - 1.0, 0.0));
    vec3 outward = abs(within + radius / model.box.x * (in_position * TILT));
    exposure = 0.12 + 0.88 * smoothstep(0.33, 0.53, max(outward.x, max(outward.y, outward.z)));
}
