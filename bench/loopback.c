// qhook listens on every interface and has no setting for it. Preloaded, this lets it bind 127.0.0.1 and nothing else.
#include <errno.h>
#include <netinet/in.h>
#include <sys/syscall.h>
#include <unistd.h>

int bind(int socket, const struct sockaddr *asked, socklen_t length) {
  if (asked->sa_family != AF_INET || length < sizeof(struct sockaddr_in)) {
    errno = EAFNOSUPPORT;
    return -1;
  }
  struct sockaddr_in held = {
      .sin_family = AF_INET,
      .sin_port = ((const struct sockaddr_in *)asked)->sin_port,
      .sin_addr.s_addr = htonl(INADDR_LOOPBACK),
  };
  return syscall(SYS_bind, socket, &held, sizeof held);
}
