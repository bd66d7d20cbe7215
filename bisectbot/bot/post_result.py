# SHIM
from bisectbot.bot.reply import prepare_comment

__all__ = ["prepare_comment"]
