//! How this system makes a context with no window, and makes one current.

cfg_select! {
    windows => {
        mod wgl;
        pub use wgl::*;
    }
    target_os = "macos" => {
        mod cgl;
        pub use cgl::*;
    }
    _ => {
        mod egl;
        pub use egl::*;
    }
}
