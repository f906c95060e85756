"""What every part uses: errors and their messages, validated structures, and the hiding of secrets."""
