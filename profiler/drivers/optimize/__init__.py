"""`optimize`: finds the fastest settings that leave a policy's actions as they were, and confirms them."""
