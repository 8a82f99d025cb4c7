#version 330 core
uniform sampler2D chemicals;
uniform vec2 iResolution;
uniform vec4 iMouse;
uniform float feed, kill;
out vec2 amounts;

vec2 near(float dx, float dy) {
    return texture(chemicals, (gl_FragCoord.xy + vec2(dx, dy)) / iResolution).xy;
}

void main() {
    vec2 here = near(0, 0);
    vec2 spread = 0.2 * (near(1, 0) + near(-1, 0) + near(0, 1) + near(0, -1))
                + 0.05 * (near(1, 1) + near(-1, 1) + near(1, -1) + near(-1, -1)) - here;
    float eaten = here.x * here.y * here.y;
    amounts = here + vec2(1.0, 0.5) * spread
            + vec2(feed * (1.0 - here.x) - eaten, eaten - (feed + kill) * here.y);
    if (iMouse.z > 0.0 && distance(gl_FragCoord.xy, iMouse.xy) < 5.0) amounts = vec2(0.5, 0.5);
}
