#version 330 core
// Carries the velocity and the dye along the flow, and adds the jets and the mouse.
#include "grid.glsl"
uniform sampler2D velocity, dye, curl;
uniform vec2 iResolution;
uniform vec4 iMouse;
uniform float iTime, thrust, swirl, fade;
layout(location = 0) out vec2 flow;
layout(location = 1) out vec4 ink;

const vec3 INKS[3] = vec3[](vec3(2.4, 0.55, 0.1), vec3(0.08, 0.9, 2.2), vec3(1.5, 0.15, 1.3));
const vec2 NOZZLES[3] = vec2[](vec2(0.1, 0.55), vec2(0.9, 0.6), vec2(0.5, 0.08));
const float HEADINGS[3] = float[](0.0, 3.1416, 1.5708);

void blow(vec2 nozzle, vec2 direction, vec3 colour) {
    vec2 apart = 40.0 * (gl_FragCoord.xy - nozzle) / iResolution.y;
    float share = exp(-dot(apart, apart));
    flow = mix(flow, thrust * direction, share);
    ink.rgb = mix(ink.rgb, colour, share);
}

void main() {
    vec2 from = (gl_FragCoord.xy - near(velocity, 0, 0).xy) / iResolution;
    flow = 0.999 * texture(velocity, from).xy;
    ink = (1.0 - fade) * texture(dye, from);

    // Interpolation smears small eddies out, so they are spun up again.
    vec2 inward = vec2(abs(near(curl, 1, 0).x) - abs(near(curl, -1, 0).x),
                       abs(near(curl, 0, 1).x) - abs(near(curl, 0, -1).x));
    flow += swirl * near(curl, 0, 0).x * vec2(inward.y, -inward.x) / (length(inward) + 1e-5);

    for (int i = 0; i < 3; i++) {
        float heading = HEADINGS[i] + 0.55 * sin(iTime * (1.3 + 0.4 * i) + 2.0 * i);
        blow(NOZZLES[i] * iResolution, vec2(cos(heading), sin(heading)), INKS[i]);
    }
    if (iMouse.z > 0.0) {
        vec2 drag = iMouse.xy - abs(iMouse.zw);
        blow(iMouse.xy, drag / (length(drag) + 1.0), vec3(1.6));
    }
}
