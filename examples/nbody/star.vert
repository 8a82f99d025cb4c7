#version 330 core
in vec4 pos;
in vec3 vel;
uniform mat4 iViewProjection;
uniform vec2 iResolution;
out vec3 tint;

void main() {
    gl_Position = iViewProjection * vec4(pos.xyz, 1.0);
    bool is_centre = pos.w > 0.5;
    gl_PointSize = iResolution.y * (is_centre ? 0.7 : 0.1) / gl_Position.w;
    float heat = is_centre ? 1.0 : smoothstep(0.9, 1.9, length(vel));
    tint = mix(vec3(0.3, 0.5, 1.0), vec3(1.0, 0.7, 0.35), heat);
}
