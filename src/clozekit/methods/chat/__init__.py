"""What `icl` and `opro` share: a task put as a chat, and the language models that answer one."""
