//! Translation to and from provider APIs.
